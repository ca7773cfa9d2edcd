"""The bundled handlers. Like any other plugin, they use only the public API."""
