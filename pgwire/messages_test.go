package pgwire

import (
	"bytes"
	"testing"
	"testing/iotest"
)

// FuzzMessages cuts any bytes into frames and gives each to every decoder. None
// may panic, and what decodes must encode to the same bytes.
func FuzzMessages(f *testing.F) {
	f.Add(AppendParse(nil, "s", []byte("SELECT $1"), []uint32{23}))
	f.Add(AppendBind(nil, "p", "s", &Binding{ParamFormats: []int16{1}, Params: [][]byte{nil, {}, {1}}}))
	f.Add(AppendExecute(AppendNamed(nil, MsgDescribe, Portal, "p"), "p", 7))
	f.Add(AppendRowDescription(AppendDataRow(nil, [][]byte{nil, []byte("x")}), []Field{{Name: "a", Type: 25}}, nil))
	f.Add([]byte("B\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := NewReader(iotest.OneByteReader(bytes.NewReader(data)), 8)
		for frame, err := r.Next(); err == nil; frame, err = r.Next() {
			same := func(encoded Frame) {
				if !bytes.Equal(encoded.Body(), frame.Body()) {
					t.Errorf("%q came back as %q", frame, encoded)
				}
			}
			if parse := new(Parse); parse.Decode(frame) == nil {
				same(AppendParse(nil, string(parse.Name), parse.SQL, parse.Types))
			}
			if bind := new(Bind); bind.Decode(frame) == nil {
				same(AppendBind(nil, string(bind.Portal), string(bind.Statement), &bind.Binding))
			}
			if values, err := DecodeDataRow(nil, frame); err == nil {
				same(AppendDataRow(nil, values))
			}
			if object, name, err := DecodeNamed(frame); err == nil {
				same(AppendNamed(nil, MsgClose, object, string(name)))
			}
			_, _, _ = DecodeExecute(frame)
			_, _ = DecodeRowDescription(frame)
			_ = DecodeError(frame)
			MapRowDescription(frame, map[uint32]uint32{25: 26})
		}
	})
}
