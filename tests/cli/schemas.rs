//! Schemas as registries serve them.
