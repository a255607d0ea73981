"""What the two modes have in common: what they learn, and how they meet a new task."""
