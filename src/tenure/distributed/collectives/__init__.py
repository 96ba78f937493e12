"""Operations that a group of devices performs together. Each rank is a `member.Member`."""
