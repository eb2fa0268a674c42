//! Linear attention with a recurrent state.
