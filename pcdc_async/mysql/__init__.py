"""Talking to MySQL: settings, SQL text, connections and their failures."""
