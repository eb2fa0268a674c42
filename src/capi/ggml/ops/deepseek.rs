//! The indexer and hyper-connections of DeepSeek models.
