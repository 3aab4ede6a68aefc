"""What commands do with stored sessions: check, label, fork, delete and the like."""
