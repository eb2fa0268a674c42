//! Gated delta networks.
