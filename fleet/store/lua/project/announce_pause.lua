-- Tell all of the project's workers of a site's Retry-After, including those that start during it.
-- KEYS: the stream of pauses, the index of expiries
-- ARGV: the site, and the pause's length in ms
-- Returns nothing.
-- include clock
-- include expiry
local KEPT = 10000
local pauses, expiries, site, ms = KEYS[1], KEYS[2], unpack(ARGV)
redis.call('XADD', pauses, 'MAXLEN', KEPT, '*', 'site', site, 'ms', ms)
local kept_until = tonumber(redis.call('ZSCORE', expiries, pauses)) or 0
expire_later(expiries, pauses, math.max(tonumber(ms), kept_until - now))
