"""Stream local files, HTTP URLs and objects in object stores, with retries."""
