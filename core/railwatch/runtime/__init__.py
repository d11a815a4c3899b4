"""What a service needs of its host: systemd, asyncio, TLS and SQLite."""
