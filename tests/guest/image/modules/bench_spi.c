// SPDX-License-Identifier: GPL-2.0
/*
 * A test fixture: an SPI controller, below the kernel's spidev, whose chips a process simulates.
 *
 * That process reads each message from /dev/bench-spi: chip select, mode and a 32-bit clock, then
 * for each transfer its length, whether chip select rises after it, and its bytes. It writes back
 * an errno, or 0 and all the bytes that the chip shifted out.
 */
#include <asm/unaligned.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/spi/spi.h>

#define CHIP_SELECTS 2
#define HEADER_BYTES 6

static u8 request[4096], reply[4096];
static size_t request_bytes;
static DECLARE_WAIT_QUEUE_HEAD(requested);
static DECLARE_COMPLETION(replied);

static ssize_t read_request(struct file *file, char __user *to, size_t size, loff_t *offset)
{
	loff_t start = 0;

	return simple_read_from_buffer(to, size, &start, request, xchg(&request_bytes, 0));
}

static ssize_t write_reply(struct file *file, const char __user *from, size_t size, loff_t *offset)
{
	loff_t start = 0;
	ssize_t written = simple_write_to_buffer(reply, sizeof(reply), &start, from, size);

	complete(&replied);
	return written;
}

static __poll_t poll_request(struct file *file, poll_table *table)
{
	poll_wait(file, &requested, table);
	return READ_ONCE(request_bytes) ? EPOLLIN : 0;
}

static int relay_message(struct spi_message *message)
{
	struct spi_transfer *transfer;
	size_t offset = HEADER_BYTES;

	request[0] = message->spi->chip_select;
	request[1] = message->spi->mode & SPI_MODE_X_MASK;
	list_for_each_entry(transfer, &message->transfers, transfer_list) {
		bool last = list_is_last(&transfer->transfer_list, &message->transfers);

		if (!transfer->tx_buf || !transfer->rx_buf || transfer->len > U8_MAX ||
		    offset + 2 + transfer->len > sizeof(request))
			return -EMSGSIZE;
		put_unaligned_le32(transfer->speed_hz, request + 2);
		request[offset++] = transfer->len;
		request[offset++] = transfer->cs_change != last;
		memcpy(request + offset, transfer->tx_buf, transfer->len);
		offset += transfer->len;
	}
	reinit_completion(&replied);
	WRITE_ONCE(request_bytes, offset);
	wake_up(&requested);
	return wait_for_completion_timeout(&replied, 5 * HZ) ? -reply[0] : -ETIMEDOUT;
}

static int transfer_message(struct spi_controller *controller, struct spi_message *message)
{
	struct spi_transfer *transfer;

	message->status = relay_message(message);
	if (!message->status)
		list_for_each_entry(transfer, &message->transfers, transfer_list) {
			memcpy(transfer->rx_buf, reply + 1 + message->actual_length, transfer->len);
			message->actual_length += transfer->len;
		}
	spi_finalize_current_message(controller);
	return 0;
}

static const struct file_operations relay_operations = {
	.owner = THIS_MODULE,
	.read = read_request,
	.write = write_reply,
	.poll = poll_request,
};

static struct miscdevice relay = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "bench-spi",
	.fops = &relay_operations,
};

static int __init bench_spi_init(void)
{
	/* spidev binds only to the devices in its ID table, and this is one of them. */
	struct spi_board_info chip = { .modalias = "dh2228fv", .max_speed_hz = 125000000 };
	struct spi_controller *controller;
	int error = misc_register(&relay);

	if (error)
		return error;
	controller = spi_alloc_master(relay.this_device, 0);
	if (!controller)
		return -ENOMEM;
	controller->bus_num = 0;
	controller->num_chipselect = CHIP_SELECTS;
	controller->mode_bits = SPI_MODE_X_MASK;
	controller->bits_per_word_mask = SPI_BPW_MASK(8);
	controller->transfer_one_message = transfer_message;
	error = spi_register_controller(controller);
	for (; !error && chip.chip_select < CHIP_SELECTS; chip.chip_select++)
		error = spi_new_device(controller, &chip) ? 0 : -ENODEV;
	return error;
}
module_init(bench_spi_init);
MODULE_LICENSE("GPL");
