"""What each notebook shows: a module a chapter, a function a section."""
