"""Works out which changes would repair an environment. Nothing here changes a host."""
