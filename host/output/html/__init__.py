"""Self-contained HTML pages. `render` renders them; the templates here hold their frame and shared parts."""
