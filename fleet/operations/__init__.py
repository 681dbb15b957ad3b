"""What each command does. An operation returns data and never prints."""
