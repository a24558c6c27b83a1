"""Stand-ins for Google Cloud, on loopback."""
