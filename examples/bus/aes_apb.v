// The example AES behind APB, with one wait state. The first word of a block is its most significant.
//
// 0x00 start (write 1)   0x04 done   0x10 key   0x20 plaintext   0x30 ciphertext
module aes_apb (
    input  wire        pclk,
    input  wire        presetn,
    input  wire        psel,
    input  wire        penable,
    input  wire        pwrite,
    input  wire [7:0]  paddr,
    input  wire [31:0] pwdata,
    output wire [31:0] prdata,
    output reg         pready,
    output wire        pslverr
);
    reg [127:0] key, plaintext;
    reg start, finished;
    wire [127:0] ciphertext;
    wire done;
    aes core (.clk(pclk), .rst_n(presetn), .start(start), .key(key), .plaintext(plaintext),
              .ciphertext(ciphertext), .done(done));

    wire [3:0] block = paddr[7:4];
    wire [6:0] first_bit = {~paddr[3:2], 5'b0};
    wire writes = psel && pready && pwrite, reads = psel && pready && !pwrite;
    assign pslverr = pready && block > 3;
    assign prdata = !reads ? 32'b0 : block == 3 ? ciphertext[first_bit +: 32] : {31'b0, finished};

    always @(posedge pclk) begin
        pready <= presetn && psel && penable && !pready;
        start <= presetn && writes && paddr == 8'h00 && pwdata[0];
        finished <= presetn && !start && (finished || done);
        if (writes && block == 1) key[first_bit +: 32] <= pwdata;
        if (writes && block == 2) plaintext[first_bit +: 32] <= pwdata;
    end
endmodule
