-- Python's JSON can hold half of a surrogate pair, as of an emoji that was cut, and cjson refuses
-- that. This reads it as the text of its escape, which is also how the client sends it to Redis.
local function with_halves_as_text(json)
  local HIGH, LOW = '^\\u[dD][89abAB]', '^\\u[dD][c-fC-F]'
  json = string.gsub(json, '\\\\', '\\u005c') -- Every backslash that is left begins an escape.
  return (string.gsub(json, '()\\u[dD][89a-fA-F]', function(at)
    local high = string.find(json, HIGH, at) and at or at - 6
    local is_pair = high > 0 and string.find(json, HIGH, high) and string.find(json, LOW, high + 6)
    return not is_pair and '\\' .. string.sub(json, at, at + 3)
  end))
end

local function decode(json)
  local is_read, value = pcall(cjson.decode, json)
  if is_read then return value end
  return cjson.decode(with_halves_as_text(json))
end

local cjson = {decode = decode, encode = cjson.encode, null = cjson.null}

return cjson
