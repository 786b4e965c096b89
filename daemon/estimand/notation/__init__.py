"""How numbers, times and qualities are written. Files and links share these rules, so nothing here needs pandas."""
