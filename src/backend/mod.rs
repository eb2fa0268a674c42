//! The plugin interface: buffers, backends, devices.
