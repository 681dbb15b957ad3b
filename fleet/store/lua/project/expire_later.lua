-- Have a key deleted after some time, and not evicted before. See shared/expiry.lua.
-- KEYS: the index of expiries, the key
-- ARGV: seconds to keep it
-- Returns nothing.
-- include clock
-- include expiry
expire_later(KEYS[1], KEYS[2], ARGV[1] * 1000)
