"""`dualsplat serve`. The server is light and always answers; the work is done in processes that it can kill."""
