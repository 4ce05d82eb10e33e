#include "cache/schedule/demand.h"

#include <string.h>

int demand_look_up(struct demand *demand, struct index *index, const struct node *file,
                   uint64_t offset, uint32_t length)
{
	uint64_t first = offset / node_block_bytes(file);
	int status = 0;

	demand->node = file->number;
	demand->offset = offset;
	demand->length = length;
	demand->fresh = false;
	demand->needed = DIVIDE_UP(offset + length, node_block_bytes(file)) - first;
	demand->count = demand->needed;

	/* torch.load() reads the head, the tail and then the body: three seeks for one. */
	if (offset == 0 && file->size <= WHOLE_FILE_BYTES)
		demand->count = MIN(node_block_count(file), MAX_DEMAND_BLOCKS);
	for (unsigned i = 0; status == 0 && i < demand->count; i++)
		status = piece_look_up(&demand->pieces[i], index, file, first + i);
	return status;
}

void demand_slice(struct demand *demand, unsigned i)
{
	struct piece whole = demand->pieces[i];
	uint64_t from = MAX(whole.offset, demand->offset);
	uint64_t to = MIN(piece_end(&whole), demand->offset + demand->length);
	unsigned added = (to - 1) / SLICE_BYTES - from / SLICE_BYTES;

	if (demand->count + added > MAX_DEMAND_BLOCKS)
		return;
	memmove(&demand->pieces[i + 1 + added], &demand->pieces[i + 1],
	        (demand->count - i - 1) * sizeof(whole));
	for (unsigned number = 0; number <= added; number++)
		demand->pieces[i + number] =
			piece_slice(&whole, from + number * (uint64_t)SLICE_BYTES);
	demand->needed += added;
	demand->count += added;
}

struct access demand_access(const struct demand *demand)
{
	return (struct access){
		.kind = ACCESS_READ,
		.node = demand->node,
		.process = demand->reader.process,
		.parent = demand->reader.parent,
		.offset = demand->offset,
		.length = demand->length,
		.predicted = demand->predicted,
		.missed = demand->missed,
	};
}

uint64_t demand_first_offset(struct index *index, const struct node *file)
{
	struct block block;
	bool has_data =
		file->size && index_block(index, file, 0, &block) == 0 && block.codec != CODEC_HOLE;

	return has_data ? block.offset : NO_OFFSET;
}

bool demand_needs_any(const struct demand *demand, enum entry_state state)
{
	for (unsigned i = 0; i < demand->needed; i++)
		if (demand->entries[i] && demand->entries[i]->state == state)
			return true;
	return false;
}
