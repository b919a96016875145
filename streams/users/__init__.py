"""What each record does to its user, and how users are stored."""
