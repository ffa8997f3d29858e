# Where jq takes the flags as a filter, they are the outer loop.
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
