//! Windows and relative positions, as in Segment Anything.
