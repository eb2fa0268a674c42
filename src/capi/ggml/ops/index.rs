//! Reading and writing rows by index.
