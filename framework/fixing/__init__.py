"""`stopgrad fix`: try each candidate edit on a copy of the user's files, and keep those that work."""
