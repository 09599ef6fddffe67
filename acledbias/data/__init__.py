"""Reading users' files, drawing samples and making synthetic events."""
