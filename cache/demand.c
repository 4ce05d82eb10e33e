#include "cache/demand.h"

int demand_look_up(struct demand *demand, struct index *index, const struct node *file,
                   uint64_t offset, uint32_t length)
{
	uint64_t first = offset / node_block_bytes(file);
	int status = 0;

	demand->needed = DIVIDE_UP(offset + length, node_block_bytes(file)) - first;
	demand->count = demand->needed;

	/* torch.load() reads the head, the tail and then the body: three seeks where one will do.
	 */
	if (offset == 0 && file->size <= WHOLE_FILE_BYTES)
		demand->count = MIN(node_block_count(file), MAX_DEMAND_BLOCKS);
	for (unsigned i = 0; status == 0 && i < demand->count; i++)
		status = piece_look_up(&demand->pieces[i], index, file, first + i);
	return status;
}
