//! The list of devices, and plugin loading.
