package lakehouse

import (
	"cmp"
	"slices"
	"strconv"

	"lakesync/schema"
)

// The properties that say when files are rewritten.
const (
	// TriggerProperty is how many small files of like size a merge waits for.
	TriggerProperty = "lakesync.compaction.trigger"
	// DeleteRatioProperty is the share of dead rows from which a file is worn.
	DeleteRatioProperty = "lakesync.compaction.delete-ratio"
)

// An updated row's bytes are written again once for each size class of small files, and about 1/ratio times for the worn
// ones. docs/benchmark.md has that cost beside the readers', from which the two defaults are chosen.
const (
	defaultTrigger     = 10
	defaultDeleteRatio = 0.3
	// Files are of like size within this factor, and so are all below tinyBytes.
	likeSize, tinyBytes                 = 4, 64 << 10
	backlogDeleteRatio, backlogTriggers = 0.5, 4
	// mergeFiles bounds one rewrite, in files of the target size.
	mergeFiles = 4
)

// dueForMerging returns the files of one partition that are worth rewriting now.
//
// Small files merge with their like, so each row is rewritten a logarithmic
// number of times. A large file is rewritten once it is worn, and then takes
// the small ones in, since most of its lost rows are there.
//
// While there is a backlog of changes, what was rewritten would soon be worn
// again, and so it waits for much more.
func (s storage) dueForMerging(files []*dataFile, mode schema.Mode, backlog bool) []*dataFile {
	fileBytes, trigger, ratio := s.fileBytes(), s.properties.GetInt(TriggerProperty, defaultTrigger), s.deleteRatio()
	// An append-only table with dead rows is a history, in which each change has cost two rows already.
	if backlog || mode == schema.Append {
		ratio = max(ratio, backlogDeleteRatio)
	}
	slices.SortFunc(files, func(a, b *dataFile) int { return cmp.Compare(a.liveBytes(), b.liveBytes()) })
	var worn, small []*dataFile
	for _, f := range files {
		switch dead := f.deadRows(); {
		case dead > 0 && float64(dead) >= ratio*float64(f.entry.file.Count()) && f.entry.file.FileSizeBytes() >= min(fileBytes/4, 16*tinyBytes):
			worn = append(worn, f)
		case f.liveBytes() < fileBytes/4:
			small = append(small, f)
		}
	}
	if len(worn) > 0 {
		// So that a small worn file does not have much larger ones rewritten.
		small = slices.DeleteFunc(small, func(f *dataFile) bool { return f.liveBytes() > worn[len(worn)-1].entry.file.FileSizeBytes() })
		return upTo(slices.Concat(worn, small), mergeFiles*fileBytes)
	}
	// A copy writes each row once. Its files have the size that its workers and the source's pace gave them, and only a heap of very small ones is merged.
	small = slices.DeleteFunc(small, func(f *dataFile) bool { return f.isFromCopy() && f.liveBytes() >= fileBytes/32 })
	for ; len(small) >= trigger; small = small[1:] {
		n, needed := 0, backlogTriggers*trigger
		for ; n < len(small) && small[n].liveBytes() <= max(likeSize*small[0].liveBytes(), tinyBytes); n++ {
			if !backlog && !small[n].isFromCopy() {
				needed = trigger
			}
		}
		if n >= needed {
			return upTo(small[:n], mergeFiles*fileBytes)
		}
	}
	return nil
}

func (s storage) deleteRatio() float64 {
	ratio, err := strconv.ParseFloat(s.properties[DeleteRatioProperty], 64)
	if err != nil {
		return defaultDeleteRatio
	}
	return ratio
}

func upTo(files []*dataFile, bytes int64) []*dataFile {
	for i, f := range files {
		bytes -= f.liveBytes()
		if bytes < 0 {
			return files[:i+1]
		}
	}
	return files
}

// dueForFullMerging returns the files of one partition that have dead rows or could be larger.
func dueForFullMerging(files []*dataFile, fileBytes int64) []*dataFile {
	files = slices.DeleteFunc(files, func(f *dataFile) bool { return f.deadRows() == 0 && f.entry.file.FileSizeBytes() >= fileBytes*3/4 })
	if len(files) == 1 && files[0].deadRows() == 0 {
		return nil
	}
	return files
}
