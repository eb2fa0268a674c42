//! Unfolding images into columns, and back.
