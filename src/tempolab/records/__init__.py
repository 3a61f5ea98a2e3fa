"""Result files, tracking and caches."""
