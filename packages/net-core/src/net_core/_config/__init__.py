"""The settings: frozen dataclasses that check themselves."""
