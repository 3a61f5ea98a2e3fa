"""Finding an object that fades in from noise (Vang 2024)."""
