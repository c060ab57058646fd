"""OpenACC, as nvc and gcc accept it."""
