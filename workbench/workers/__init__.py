"""The processes behind a session, and who gets one."""
