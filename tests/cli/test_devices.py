def test_devices_are_listed(cli):
    outcome = cli("devices", "--cpu-devices", "2")
    assert outcome.status == 0
    assert "/job:localhost/replica:0/task:0/device:CPU:1  CPU" in outcome.out
    assert "providers: CPUExecutionProvider" in outcome.out
