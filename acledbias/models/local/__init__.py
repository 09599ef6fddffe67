"""Running a network with torch. Importing any of this takes seconds, so it waits until a model must run."""
