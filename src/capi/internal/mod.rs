//! Exports that no public header declares, for plugins and tools.
