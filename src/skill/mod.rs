//! Skills: reading SKILL.md, unpacking archives and caching them.
