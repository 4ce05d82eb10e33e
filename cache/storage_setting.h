/* What the setting `storage` says of the device. */
#pragma once

enum storage_setting {
	STORAGE_AUTO,
	STORAGE_IS_DISK,
	STORAGE_IS_PARALLEL,
};
