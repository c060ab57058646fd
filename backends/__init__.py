"""Back ends: each spells a scheduled IET in one language, and knows its toolchain."""
