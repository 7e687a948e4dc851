"""One module a panel of the app, and the state that they share."""
