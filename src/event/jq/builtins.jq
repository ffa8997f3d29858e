# Deleting keeps the order of the other keys, which jaq's own del does not.
def delpaths($paths): without_paths($paths);
def del(f): delpaths([path(f)]);

def map_values(f): .[] |= first(f);
def combinations:
  . as $lists
  | def extended:
      length as $at | if $at < ($lists | length) then . + ($lists[$at][] | [.]) | extended end;
  [] | extended;
def transpose: . as $rows | [range(0; [0, (.[] | length)] | max) as $at | $rows | map(.[$at])];
def @text: tostring;

# A definition can't call the function that it hides, so that one gets a second name first.
def unchecked_limit($count; f): limit($count; f);
def unchecked_skip($count; f): skip($count; f);
def checked_count: if . < 0 then error("a count cannot be negative") end;
def limit($count; f): unchecked_limit($count | checked_count; f);
def skip($count; f): unchecked_skip($count | checked_count | floor; f);
def nth($index; f): first(skip($index; f));

# jaq skips the key of a single item, and so its error.
def unchecked_sort_by(f): sort_by(f);
def sort_by(f): if isarray and length == 1 then [.[0] | f] as $key | . else unchecked_sort_by(f) end;

def toboolean:
  if . == "true" or . == "false" then . == "true"
  elif isboolean | not then error("cannot parse as boolean")
  end;

# jaq takes no fraction where C wants an integer. The order of a Bessel function is a loop's length.
def c_integer($most): fmax(-$most; fmin(.; $most)) | trunc + 0 | floor;
def ldexp($number; $power): scalbln($number; $power | c_integer(9999));
def scalbln($number; $power): ldexp($number; $power);
def scalb($number; $power): if $power == ($power | trunc) then ldexp($number; $power) else nan end;
def bessel_order: c_integer(1001) | if fabs > 1000 then error("the order is out of bounds") end;
def unchecked_jn($order; $x): jn($order; $x);
def unchecked_yn($order; $x): yn($order; $x);
def jn($order; $x): unchecked_jn($order | bessel_order; $x);
def yn($order; $x): unchecked_yn($order | bessel_order; $x);
def gamma: lgamma;

# Parts of jq that jaq lacks.
def IN(options): . as $wanted | any(options; . == $wanted);
def IN(items; options): any(items == options; .);
def INDEX(items; name): reduce items as $item ({}; .[$item | name | tostring] = $item);
def INDEX(name): INDEX(.[]; name);
def JOIN($table; rows; name): rows | . as $row | [$row, $table[$row | name]];
def JOIN($table; rows; name; merge): JOIN($table; rows; name) | merge;
def JOIN($table; name): [JOIN($table; .[]; name)];
def truncate_stream(events):
  . as $levels | null | events | select(.[0] | length > $levels) | [.[0][$levels:]] + .[1:];
def trimstr($edge): ltrimstr($edge) | rtrimstr($edge);
def lgamma_r: [lgamma, (tgamma | if isnan then 1 else copysign(1; .) end)];
def have_decnum: true;
def have_literal_numbers: true;
def format($name):
  if $name == "text" then @text
  elif $name == "json" then @json
  elif $name == "csv" then @csv
  elif $name == "tsv" then @tsv
  elif $name == "html" then @html
  elif $name == "sh" then @sh
  elif $name == "uri" then @uri
  elif $name == "urid" then @urid
  elif $name == "base64" then @base64
  elif $name == "base64d" then @base64d
  else error("there is no such format")
  end;

# Regular expressions. Where jq takes the flags as a filter, they are the outer loop.
def test(re; flags): flags as $flags | regex_test(re; $flags);
def match(re; flags): flags as $flags | regex_match(re; $flags);
def capture(re; flags): flags as $flags | regex_capture(re; $flags);
def scan($re; $flags): regex_scan($re; "g" + $flags);
def splits($re; $flags): regex_splits($re; "g" + $flags);
def split($re; $flags): [splits($re; $flags)];
def sub($re; new; $flags): regex_sub(new; $re; $flags);
def gsub($re; new; $flags): regex_sub(new; $re; "g" + $flags);

# These three also take [pattern, flags].
def test($re): if $re | isarray then regex_test($re[0]; $re[1]) else regex_test($re; null) end;
def match($re): if $re | isarray then regex_match($re[0]; $re[1]) else regex_match($re; null) end;
def capture($re): if $re | isarray then regex_capture($re[0]; $re[1]) else regex_capture($re; null) end;
def scan($re): regex_scan($re; "g");
def splits($re): regex_splits($re; "g");
def sub($re; new): regex_sub(new; $re; null);
def gsub($re; new): regex_sub(new; $re; "g");
