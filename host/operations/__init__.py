"""Operations on single recordings: info, convert and features."""
