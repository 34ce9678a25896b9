"""How quickly the tuner's search pays off."""
