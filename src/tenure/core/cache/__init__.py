"""Files that outlive the process. Any of them may vanish at any time, and none is needed."""
