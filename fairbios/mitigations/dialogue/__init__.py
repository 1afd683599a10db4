"""The methods of `fairbios debias` that train a reply model on a table of dialogues."""
