"""Other servers, for comparison. Each is run as `python FILE PORT SETTING BASE_PATH...`, on loopback."""
