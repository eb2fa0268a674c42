//! Ops that call the client, or only wait.
