"""Steps that build a replicated trial, and their exact expectations."""
