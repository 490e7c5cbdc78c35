package keyindex

// Release frees the index's memory, and leaves its file for a later index of that name.
func (x *stored) Release() {
	if x.resident != nil {
		x.Drop()
	}
}
